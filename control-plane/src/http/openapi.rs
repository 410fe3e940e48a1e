//! The OpenAPI document, generated from the table of methods.

use ara_proto::ErrorResponse;
use ara_proto::method::{Access, Idempotency, MethodSpec, SessionSelector, list_specs};
use ara_proto::schema::{self, Object, build_input_schema, build_output_schema};
use serde_json::{Value, json};

pub fn build_openapi_document() -> Value {
    let mut paths = Object::new();
    for spec in list_specs() {
        let path = format!("/v1/rpc/{}", spec.name);
        paths.insert(path, json!({ "post": build_operation(spec) }));
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Ara",
            "version": ara_proto::VERSION,
            "license": { "name": env!("CARGO_PKG_LICENSE") },
        },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            // Generated clients name their error type after this key, so it is part of the API.
            "schemas": { "Refusal": build_output_schema::<ErrorResponse>() },
        },
    })
}

fn build_operation(spec: &MethodSpec) -> Value {
    let mut params = (spec.params_schema)();
    let summary = schema::get_description(&params).to_owned();
    if spec.in_session {
        for field in schema::list_fields(&build_input_schema::<SessionSelector>()) {
            params["properties"][field.name] = field.schema.clone();
        }
    }
    let mut headers = Vec::new();
    if spec.idempotency == Idempotency::RequiresKey {
        headers.push(
            json!({ "name": "Idempotency-Key", "in": "header", "schema": { "type": "string" } }),
        );
    }
    let description = match spec.access {
        Access::Anyone => "For any token.",
        Access::Person => "Not for an agent's token.",
        Access::Admin => "For admins.",
    };
    let response_schema = (spec.response_schema)();
    let error_schema = json!({ "$ref": "#/components/schemas/Refusal" });
    json!({
        "operationId": spec.name,
        "summary": summary,
        "description": description,
        "parameters": headers,
        "requestBody": { "required": true, "content": build_content(params.into()) },
        "responses": {
            "200": { "description": "Success", "content": build_content(response_schema.into()) },
            "default": { "description": "Error", "content": build_content(error_schema) },
        },
    })
}

fn build_content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}
