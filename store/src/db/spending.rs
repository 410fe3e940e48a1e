//! What users' runs have spent, and the caps on that.

use ara_proto::method::run::{Budget, Period};
use ara_proto::{Timestamp, UserId};

use super::Store;
use super::audit::AuditedTransaction;
use crate::error::Result;
use crate::sql::{impl_from_row, sql};

#[derive(Clone, Copy, Debug, Default)]
pub struct SpendingTotal {
    pub tokens: u64,
    pub microdollars: u64,
}

#[derive(Clone, Debug)]
pub struct SpendingCap {
    /// `None` in the cap of the users who have none of their own.
    pub user_id: Option<UserId>,
    pub period: Period,
    pub cap: Budget,
}

impl_from_row!(SpendingTotal {
    tokens,
    microdollars
});
impl_from_row!(SpendingCap {
    user_id,
    period,
    cap
});

impl Store {
    /// Adds `amount` to what `user` spent on the day that starts at `day`.
    pub async fn add_spending(
        &self,
        user: &UserId,
        day: Timestamp,
        amount: SpendingTotal,
    ) -> Result<()> {
        let upsert = sql!(
            "INSERT INTO spending (user_id, day, tokens, microdollars) VALUES ($1, $2, $3, $4)
             ON CONFLICT (user_id, day) DO UPDATE
                 SET tokens = spending.tokens + $3, microdollars = spending.microdollars + $4",
            user,
            day,
            amount.tokens,
            amount.microdollars
        );
        upsert.execute(&self.pool).await
    }

    /// Sums what `user` spent on the days from `first_day` on.
    pub async fn sum_spending(&self, user: &UserId, first_day: Timestamp) -> Result<SpendingTotal> {
        let select = sql!(
            "SELECT CAST(COALESCE(SUM(tokens), 0) AS BIGINT) AS tokens,
                 CAST(COALESCE(SUM(microdollars), 0) AS BIGINT) AS microdollars
             FROM spending WHERE user_id = $1 AND day >= $2",
            user,
            first_day
        );
        Ok(select.fetch_optional(&self.pool).await?.unwrap_or_default())
    }

    /// Returns the caps that may apply to `user`: their own first, then the default ones.
    pub async fn list_spending_caps(&self, user: &UserId) -> Result<Vec<SpendingCap>> {
        let select = "SELECT * FROM spending_caps WHERE user_id = $1 OR user_id IS NULL ORDER BY user_id IS NULL";
        sql!(select, user).fetch_all(&self.pool).await
    }
}

impl AuditedTransaction<'_> {
    /// Replaces the cap of `user`, or the default cap, for `period`. A `cap` of `None` removes it.
    pub async fn set_spending_cap(
        &mut self,
        user: Option<UserId>,
        period: Period,
        cap: Option<Budget>,
    ) -> Result<()> {
        let delete = "DELETE FROM spending_caps WHERE COALESCE(user_id, '') = COALESCE($1, '') AND period = $2";
        sql!(delete, user, period).execute(&mut *self.tx).await?;
        let Some(cap) = cap else {
            return Ok(());
        };
        let insert = "INSERT INTO spending_caps (user_id, period, cap) VALUES ($1, $2, $3)";
        sql!(insert, user, period, cap).execute(&mut *self.tx).await
    }
}
