//! Several Hub replicas on one PostgreSQL database, behind a load balancer.

use super::postgres::create_database;
use super::{Api, Ara, Hub, LoadBalancer, Proxy, run_psql, wait_until};

pub struct Cluster {
    /// The `api` of each replica bypasses the load balancer.
    pub replicas: Vec<Hub>,
    pub load_balancer: LoadBalancer,
    pub database_url: String,
}

impl Cluster {
    pub fn start(replica_count: usize) -> Self {
        Self::start_with_args(replica_count, &["--drain", "1ms"])
    }

    /// Starts a cluster on an empty database. `server_args` are appended to `ara server`.
    pub fn start_with_args(replica_count: usize, server_args: &[&str]) -> Self {
        let database_url = create_database().expect("ARA_TEST_POSTGRES must be set");
        Self::start_on_database(database_url, replica_count, server_args)
    }

    /// Starts all replicas concurrently, each in its own home.
    pub fn start_on_database(
        database_url: String,
        replica_count: usize,
        server_args: &[&str],
    ) -> Self {
        let mut replicas: Vec<_> = (0..replica_count)
            .map(|_| Hub::with_database(Some(database_url.clone()), server_args))
            .collect();
        std::thread::scope(|scope| {
            for replica in &mut replicas {
                scope.spawn(|| replica.start_server());
            }
        });
        let admin_token = replicas
            .iter()
            .map(|replica| replica.api.token.clone())
            .find(|token| !token.is_empty())
            .expect("no replica created the first admin");
        for replica in &mut replicas {
            replica.api.token.clone_from(&admin_token);
        }
        let cluster = Self {
            load_balancer: LoadBalancer::start(replicas.iter().map(|replica| replica.url.clone())),
            replicas,
            database_url,
        };
        cluster.wait_for_members(replica_count);
        cluster
    }

    /// Returns a `Hub` that has no process, and whose URL is the load balancer's.
    pub fn as_hub(&self) -> Hub {
        let mut hub = Hub::with_database(Some(self.database_url.clone()), &[]);
        hub.url.clone_from(&self.load_balancer.url);
        hub.api = Api {
            url: hub.url.clone(),
            token: self.replicas[0].api.token.clone(),
        };
        hub
    }

    /// Starts a device that connects only to replica `index`, through the returned proxy. API calls
    /// go through the load balancer.
    pub fn start_device_on(&self, index: usize) -> (Ara, Proxy) {
        let proxy = Proxy::start(&self.replicas[index].url);
        let ara = Ara::start_with_device_url(self.as_hub(), &proxy.url);
        assert_eq!(self.find_replica_with("devices_online"), Some(index));
        (ara, proxy)
    }

    /// Returns a client that calls replica `index` directly, with the token of `api`.
    pub fn route_to_replica(&self, index: usize, api: &Api) -> Api {
        self.replicas[index].api.with_token(&api.token)
    }

    /// Returns the index of the first running replica on which `gauge` is not zero.
    pub fn find_replica_with(&self, gauge: &str) -> Option<usize> {
        self.replicas
            .iter()
            .position(|replica| replica.process.is_some() && replica.get_metric(gauge) > Some(0))
    }

    pub fn restart_replica(&mut self, index: usize) {
        self.replicas[index].start_server();
        self.load_balancer.mark_ready(index);
    }

    /// Returns the number of replicas that the database lists as members.
    pub fn count_members(&self) -> usize {
        let query = "SELECT count(*) FROM replicas WHERE evicted = 0";
        run_psql(&self.database_url, query).parse().unwrap()
    }

    /// Waits until the database and every running replica report `expected_count` members.
    #[track_caller]
    pub fn wait_for_members(&self, expected_count: usize) {
        let get_member_counts = || {
            let mut counts = vec![Some(self.count_members())];
            for replica in &self.replicas {
                if replica.process.is_some() {
                    counts.push(replica.get_metric("replicas"));
                }
            }
            counts
        };
        wait_until(
            &format!("the cluster has {expected_count} members"),
            get_member_counts,
            |counts| counts.iter().all(|count| *count == Some(expected_count)),
        );
    }
}
