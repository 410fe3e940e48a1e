//! The method that carries an MCP tool call to the Hub.

use crate::schema::Object;

string_enum! {
    pub enum Tool {
        #[serde(rename = "ara_session")]
        Session,
        #[serde(rename = "ara_apply")]
        Apply,
        #[serde(rename = "ara_query")]
        Query,
        #[serde(rename = "ara_describe")]
        Describe,
    }
}

request_types! {
    /// Calls an MCP tool. This is all that `ara mcp` sends.
    pub struct ToolCall {
        pub tool: Tool,
        pub arguments: Object,
        /// The MCP client's name.
        pub client: String,
        /// Calls that share this, and name no session, share one.
        pub connection: String,
        /// The project for calls that name none.
        pub project: Option<String>,
    }
}
