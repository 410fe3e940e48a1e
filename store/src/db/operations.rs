//! The durable part of the queue: mutating operations that have no outcome yet.
//!
//! [`Store::complete_operation`] deletes an operation, in the transaction that writes its outcome to the audit log.

use ara_proto::hands::OperationHeader;
use ara_proto::method::admin::AuditEvent;
use ara_proto::{DeviceId, OperationId, string_enum};

use super::Store;
use crate::error::Result;
use crate::sql::{impl_from_row, impl_text_column, sql};

string_enum! {
    pub enum OperationState {
        /// Not sent yet. Only in this state can an operation expire.
        Queued,
        /// The device may have received the operation.
        Delivered,
        /// Delivered, and the caller has been told that the outcome is unknown.
        Unknown,
    }
}
impl_text_column!(OperationState);

#[derive(Clone, Debug)]
pub struct StoredOperation {
    pub device_id: DeviceId,
    pub state: OperationState,
    pub header: OperationHeader,
    /// The JSON of a `hands::Request`.
    pub request: String,
    /// The event to log once the outcome is known.
    pub audit_event: AuditEvent,
}

impl_from_row!(StoredOperation { device_id, state, header = "ticket", request, audit_event = "deed" });

impl Store {
    /// Inserts `operation`, unless one with the same id exists.
    pub async fn insert_operation(&self, operation: &StoredOperation) -> Result<()> {
        let insert = sql!(
            "INSERT INTO operations (id, device_id, state, ticket, request, deed) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (id) DO NOTHING",
            operation.header.id, operation.device_id, operation.state, operation.header, operation.request,
            operation.audit_event
        );
        insert.execute(&self.pool).await
    }

    pub async fn set_operation_state(&self, id: &OperationId, state: OperationState) -> Result<()> {
        sql!("UPDATE operations SET state = $2 WHERE id = $1", id, state)
            .execute(&self.pool)
            .await
    }

    pub async fn list_open_operations(&self, device: &DeviceId) -> Result<Vec<StoredOperation>> {
        sql!("SELECT * FROM operations WHERE device_id = $1", device)
            .fetch_all(&self.pool)
            .await
    }

    pub async fn list_devices_with_operations(&self) -> Result<Vec<DeviceId>> {
        sql!("SELECT DISTINCT device_id FROM operations")
            .fetch_all(&self.pool)
            .await
    }
}
