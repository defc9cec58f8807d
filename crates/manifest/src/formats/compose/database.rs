//! Recognises the servers that do not speak HTTP, such as databases and brokers.

/// Each usual port, with the names of the images that serve it.
const SERVERS: &[(u16, &[&str])] = &[
    (1433, &[]),
    (1521, &[]),
    (1883, &["eclipse-mosquitto"]),
    (3306, &["mariadb", "mysql", "percona"]),
    (4222, &["nats"]),
    (5432, &["pgvector", "postgis", "postgres", "postgresql", "timescaledb"]),
    (5672, &["rabbitmq"]),
    (6379, &["keydb", "redis", "valkey"]),
    (9042, &["cassandra", "scylla"]),
    (9092, &["cp-kafka", "kafka"]),
    (11211, &["memcached"]),
    (27017, &["mongo", "mongodb"]),
];

/// MySQL's image exposes this port of its X protocol too.
const MYSQL_X: &str = "33060";

/// Returns the port of such a server, if `ports` have just one.
pub(super) fn among(ports: &[String]) -> Option<u16> {
    let mut found =
        SERVERS.iter().map(|(port, _)| *port).filter(|port| ports.contains(&port.to_string()));
    found.next().filter(|_| found.next().is_none())
}

/// Returns whether `ports` are those of such a server and nothing else.
pub(super) fn is_all(ports: &[String]) -> bool {
    among(ports).is_some() && ports.iter().filter(|port| *port != MYSQL_X).count() == 1
}

/// Returns the port of such a server, if `image` is known to be one.
pub(super) fn of_image(image: &str) -> Option<u16> {
    let name = image.split('@').next()?.rsplit('/').next()?.split(':').next()?;
    SERVERS.iter().find(|(_, names)| names.contains(&name)).map(|(port, _)| *port)
}
