//! `spending.cap` and `spending.list`.

use ara_proto::Result;
use ara_proto::method::run::{Budget, SetSpendingCap, Spending};

use super::Runs;
use crate::brain::RunsDependencies;
use crate::brain::spending::{PERIODS, get_spending};
use crate::brain::usage::check_limits_are_positive;
use crate::service::Caller;

impl Runs {
    /// Implements `spending.cap`. Active runs are held to the cap from their next model call.
    pub async fn set_spending_cap(
        &self,
        caller: &Caller,
        params: SetSpendingCap,
    ) -> Result<Vec<Spending>> {
        let store = &self.dependencies.store;
        let budget = Budget {
            tokens: params.tokens,
            cost: params.cost,
        };
        check_limits_are_positive(&budget, "")?;
        let user = match &params.user {
            Some(name) => Some(store.require_user(name).await?),
            None => None,
        };
        let token_limit = budget.tokens.map(|tokens| format!("{tokens} tokens"));
        let limits: Vec<_> = token_limit
            .into_iter()
            .chain(budget.cost.map(|cost| format!("${cost}")))
            .collect();
        let cap = (!limits.is_empty()).then_some(budget);
        let description = cap.map_or("no cap".to_owned(), |_| limits.join(" and "));
        let user_name = user.as_ref().map_or("every user", |user| &user.name);
        let subject = format!("{user_name}: {description} per {}", params.period);

        let mut transaction = store.begin_audited().await?;
        transaction
            .set_spending_cap(user.map(|user| user.id), params.period, cap)
            .await?;
        transaction
            .commit([caller.build_audit_event("spending.cap", subject)])
            .await?;
        self.list_spending(caller).await
    }

    /// Implements `spending.list`.
    pub async fn list_spending(&self, caller: &Caller) -> Result<Vec<Spending>> {
        let RunsDependencies { store, clock, .. } = &*self.dependencies;
        let mut users = store.list_users().await?;
        users.retain(|user| caller.is_admin() || user.id == caller.user);
        let mut rows = Vec::new();
        for user in users {
            let caps = store.list_spending_caps(&user.id).await?;
            for period in PERIODS {
                let spending = get_spending(store, &user.id, &caps, period, clock.now()).await?;
                rows.push(Spending {
                    user: user.name.clone(),
                    ..spending
                });
            }
        }
        Ok(rows)
    }
}
