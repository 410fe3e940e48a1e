//! The handler of each method that is not called within a session.

use ara_proto::Result;
use ara_proto::method::HubCall;
use bytes::Bytes;

use super::MethodRouter;
use crate::service::{Attempt, Caller, Services, handle_empty_method, handle_method};

impl MethodRouter {
    pub(super) async fn call_hub_method(
        &self,
        caller: &Caller,
        call: HubCall,
        attempt: Attempt,
    ) -> Result<Bytes> {
        let Services {
            accounts,
            approvals,
            audit_log,
            devices,
            machines,
            notifications,
            policies,
            presence,
            projects,
            session_calls,
            sessions,
            setups,
            terminator,
            worker_builds,
            ..
        } = &self.services;
        match call {
            HubCall::Tool(call) => Box::pin(self.call_tool(caller, call, None)).await,
            HubCall::Begin(params) => {
                handle_method(params, |params| session_calls.begin_session(caller, params)).await
            }
            HubCall::Sessions(params) => {
                handle_method(params, |params| sessions.list_own_sessions(caller, params)).await
            }
            HubCall::Activity(params) => {
                handle_method(params, |_| presence.list_activity(caller)).await
            }
            HubCall::Approvals(params) => {
                handle_method(params, |_| approvals.list_pending(caller)).await
            }
            HubCall::Decide(params) => {
                handle_method(params, |params| approvals.decide(caller, params)).await
            }

            HubCall::StartRun(params) => {
                handle_method(params, |params| self.runs.start(caller, params, attempt)).await
            }
            HubCall::RunEvents(params) => {
                handle_method(params, |params| self.runs.read_events(caller, params)).await
            }
            HubCall::CancelRun(params) => {
                handle_method(params, |params| self.runs.cancel(caller, params)).await
            }
            HubCall::Runs(params) => {
                handle_method(params, |params| self.runs.list(caller, params)).await
            }
            HubCall::SetSpendingCap(params) => {
                handle_method(params, |params| self.runs.set_spending_cap(caller, params)).await
            }
            HubCall::Spending(params) => {
                handle_method(params, |_| self.runs.list_spending(caller)).await
            }
            HubCall::AddModel(params) => {
                handle_method(params, |params| self.models.add(caller, params)).await
            }
            HubCall::Models(params) => handle_method(params, |_| self.models.list()).await,
            HubCall::RemoveModel(params) => {
                handle_empty_method(params, |params| async move {
                    self.models.remove(caller, &params.name).await
                })
                .await
            }

            HubCall::Projects(params) => {
                handle_method(params, |_| projects.list_projects(caller)).await
            }
            HubCall::AddProject(params) => {
                handle_method(params, |params| projects.add_repository(caller, params)).await
            }
            HubCall::RemoveProject(params) => {
                handle_empty_method(params, |params| {
                    projects.remove_repository(caller, params.name)
                })
                .await
            }
            HubCall::SetUpProject(params) => {
                handle_method(params, |params| setups.update_setup(caller, params)).await
            }
            HubCall::SetSecret(params) => {
                handle_method(params, |params| setups.set_secret(caller, params)).await
            }
            HubCall::Secrets(params) => {
                handle_method(params, |_| setups.list_secrets(caller)).await
            }
            HubCall::RemoveSecret(params) => {
                handle_empty_method(params, |params| setups.remove_secret(caller, params)).await
            }

            HubCall::Invite(params) => {
                handle_method(params, |params| devices.create_invitation(caller, params)).await
            }
            HubCall::Invitations(params) => {
                handle_method(params, |_| devices.list_invitations(caller)).await
            }
            HubCall::RevokeInvitation(params) => {
                handle_empty_method(params, |params| {
                    devices.revoke_invitation(caller, params.invitation)
                })
                .await
            }
            HubCall::Devices(params) => {
                handle_method(params, |_| devices.list_devices(caller)).await
            }
            HubCall::ShowDevice(params) => {
                handle_method(params, |params| devices.show_device(caller, params.device)).await
            }
            HubCall::ApproveDevice(params) => {
                handle_method(params, |params| {
                    devices.approve_device(caller, params.device)
                })
                .await
            }
            HubCall::RevokeDevice(params) => {
                handle_method(params, |params| {
                    devices.revoke_device(caller, params.device)
                })
                .await
            }
            HubCall::Workers(params) => {
                handle_method(params, |_| worker_builds.list_builds()).await
            }
            HubCall::TrustWorker(params) => {
                handle_method(params, |params| worker_builds.trust_build(caller, params)).await
            }
            HubCall::RetireWorker(params) => {
                handle_method(params, |params| {
                    worker_builds.retire_build(caller, params.checksum)
                })
                .await
            }
            HubCall::Machines(params) => {
                handle_method(params, |_| machines.list_machines(caller)).await
            }

            HubCall::Me(params) => handle_method(params, |_| accounts.get_own_user(caller)).await,
            HubCall::AddUser(params) => {
                handle_method(params, |params| accounts.add_user(caller, params)).await
            }
            HubCall::Users(params) => handle_method(params, |_| accounts.list_users()).await,
            HubCall::DisableUser(params) => {
                handle_method(params, |params| accounts.disable_user(caller, params.user)).await
            }
            HubCall::SetRole(params) => {
                handle_method(params, |params| accounts.set_role(caller, params)).await
            }
            HubCall::EnableUser(params) => {
                handle_method(params, |params| accounts.enable_user(caller, params.user)).await
            }
            HubCall::SessionsOfUsers(params) => {
                handle_method(params, |params| sessions.list_user_sessions(params)).await
            }
            HubCall::EndSession(params) => {
                handle_empty_method(params, |params| {
                    terminator.end_as_admin(caller, params.session)
                })
                .await
            }
            HubCall::CreateToken(params) => {
                handle_method(params, |params| accounts.create_token(caller, params)).await
            }
            HubCall::Tokens(params) => {
                handle_method(params, |_| accounts.list_tokens(caller)).await
            }
            HubCall::RevokeToken(params) => {
                handle_method(params, |params| accounts.revoke_token(caller, params.token)).await
            }
            HubCall::RestoreTokens(params) => {
                handle_method(params, |params| accounts.restore_tokens(caller, params)).await
            }
            HubCall::LogIn(params) => {
                handle_method(params, |params| accounts.create_login(caller, params)).await
            }
            HubCall::LogOut(params) => {
                handle_empty_method(params, |_| accounts.revoke_own_token(caller)).await
            }
            HubCall::Link(params) => {
                handle_method(params, |_| accounts.create_sign_in_link(caller)).await
            }

            HubCall::SetPolicy(params) => {
                handle_method(params, |params| policies.set_policy(caller, params)).await
            }
            HubCall::Policies(params) => {
                handle_method(params, |params| policies.list_policies(caller, params)).await
            }
            HubCall::AddWebhook(params) => {
                handle_method(params, |params| notifications.add_webhook(caller, params)).await
            }
            HubCall::Webhooks(params) => {
                handle_method(params, |_| notifications.list_webhooks(caller)).await
            }
            HubCall::RemoveWebhook(params) => {
                handle_empty_method(params, |params| {
                    notifications.remove_webhook(caller, params.webhook)
                })
                .await
            }
            HubCall::TestWebhooks(params) => {
                handle_method(params, |params| notifications.test_webhooks(caller, params)).await
            }
            HubCall::Audit(params) => {
                handle_method(params, |params| audit_log.list_entries(caller, params)).await
            }
            HubCall::VerifyAudit(params) => {
                handle_method(params, |_| audit_log.verify_chain()).await
            }
        }
    }
}
