# Flink's own ports are on loopback only.
jobmanager.bind-host: 127.0.0.1
jobmanager.rpc.address: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.host: 127.0.0.1
rest.bind-address: 127.0.0.1
rest.address: 127.0.0.1
rest.bind-port: 0

# An embedded Flink's defaults are too small for a graph with many shuffles and side inputs.
taskmanager.memory.network.min: 256m
taskmanager.memory.network.max: 256m
taskmanager.memory.managed.size: 512m

# Beam replaces a dead Python worker only once no task has used it for --environment_cache_millis.
# So every task stops, and the delay is longer than that.
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 1
restart-strategy.fixed-delay.delay: 6 s
jobmanager.execution.failover-strategy: full
