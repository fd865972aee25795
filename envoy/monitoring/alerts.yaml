# Prometheus alert rules for Weir. docs/signals.md says what to do about each.
groups:
  - name: weir
    rules:
      - alert: WeirFailingClosed
        expr: |
          sum by (job, limit) (rate(weir_decisions{outcome="failed_closed"}[1m]))
            / sum by (job, limit) (rate(weir_decisions[1m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests under {{ $labels.limit }} get 503 for want of Redis"

      - alert: WeirDecidingWithoutRedis
        expr: |
          sum by (job, limit) (rate(weir_decisions{outcome=~"failed_open|local_allowed|local_denied"}[2m]))
            / sum by (job, limit) (rate(weir_decisions[2m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests under {{ $labels.limit }} are not held to the fleet's limit"

      - alert: WeirRedisRefusesCalls
        expr: sum by (job, redis, reason) (rate(weir_errors{reason=~"auth|no_bridge|bad_reply|rejected"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Calls to the {{ $labels.redis }} Redis fail with {{ $labels.reason }}; Envoy's log names the cause"

      - alert: WeirSlowDecisions
        expr: |
          histogram_quantile(0.99,
            sum by (job, shard, le) (rate(weir_script_latency_us_bucket{redis="limits"}[5m]))) / 1e6 > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in a hundred to shard {{ $labels.shard }} takes {{ $value | humanizeDuration }} or more"

      - alert: WeirInvalidationsDelayed
        expr: sum by (job) (rate(weir_cache_invalidations{outcome=~"retried|overflowed"}[1m])) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Redis has not heard of some writes, so other gateways may serve what they changed

      - alert: WeirAdminTokensRefused
        expr: sum by (job) (rate(weir_admin_calls{outcome=~"unauthorized|forbidden"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Admin calls keep coming with a wrong token, so purges may be going undone

  # These need `admin` in Weir's configuration.
  - name: weir-shards
    rules:
      - alert: WeirShardDown
        expr: sum by (job, redis, shard) (weir_shard_down) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} gateways get no answer from shard {{ $labels.shard }} of the {{ $labels.redis }} Redis"

      - alert: WeirCountersCanBeEvicted
        expr: max by (job, shard) (weir_shard_can_evict_counters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} would evict counters when full; set maxmemory-policy noeviction"

      - alert: WeirRedisNearlyFull
        expr: |
          max by (job, shard) (weir_shard_memory_used_bytes{redis="limits"} / (weir_shard_memory_max_bytes > 0)) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} has used {{ $value | humanizePercentage }} of maxmemory"

      - alert: WeirRedisRejectsWrites
        # Redis 6.2 leaves what it refuses inside a script out of its own count.
        expr: |
          max by (job, redis, shard) (rate(weir_shard_rejected_writes[1m])) > 0
            or sum by (job, redis, shard) (rate(weir_errors{reason="out_of_memory"}[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of the {{ $labels.redis }} Redis is refusing writes"

      - alert: WeirFailover
        expr: max by (job, redis, shard) (increase(weir_shard_failovers[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Shard {{ $labels.shard }} of the {{ $labels.redis }} Redis has a new primary, and may have lost counts and purges"

      - alert: WeirReplicaLagging
        expr: max by (job, redis, shard) (weir_shard_replica_lag_seconds) >= 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A replica of shard {{ $labels.shard }} of the {{ $labels.redis }} Redis is {{ $value }} s behind"

      - alert: WeirClockSkew
        expr: max by (job, redis, shard) (weir_shard_clock_skew_ms) >= 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of shard {{ $labels.shard }} of the {{ $labels.redis }} Redis is {{ $value }} ms from a gateway's"
