//! VictoriaMetrics, which the server's CPU and disk are compared with.

pub struct Victoria;
