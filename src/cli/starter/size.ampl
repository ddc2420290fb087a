# A param without a value is a metric.
param requests_per_second;
param requests_per_replica := 100;

# A dotted name sets a component: .replicas, .cpu, .memory or .gpu.
var web.replicas integer >= 1, <= 10;

subject to keep_up: requests_per_replica * web.replicas >= requests_per_second;

minimize replicas: web.replicas;
