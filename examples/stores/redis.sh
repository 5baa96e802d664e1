#!/bin/sh
# One member of redis.yaml: redis.sh server|sentinel|ready|hand-over
set -eu
members="$REDIS_0_SERVICE_HOST $REDIS_1_SERVICE_HOST $REDIS_2_SERVICE_HOST"
self=$(printenv "REDIS_${POD_NAME##*-}_SERVICE_HOST")

# replication HOST FIELD
replication() {
  timeout 1 redis-cli -h "$1" info replication 2>/dev/null | sed -n "s/^$2:\(.*\)\r/\1/p"
}

primary_by() {
  timeout 1 redis-cli -h "$1" -p 26379 sentinel get-master-addr-by-name main 2>/dev/null | head -n 1
}

# The first member leads until a Sentinel knows better.
primary() {
  for member in $members; do
    primary_by "$member" | grep . && return
  done
  echo "$REDIS_0_SERVICE_HOST"
}

case $1 in
server)
  primary=$(primary)
  if [ "$primary" = "$self" ]; then primary="no one"; else primary="$primary 6379"; fi
  printf '%s\n' "protected-mode no" "dir /data" "appendonly yes" "repl-diskless-sync-delay 0" \
    "replica-announce-ip $self" >/tmp/redis.conf
  [ "$primary" = "no one" ] || echo "replicaof $primary" >>/tmp/redis.conf
  exec redis-server /tmp/redis.conf
  ;;
sentinel)
  printf '%s\n' "protected-mode no" "dir /tmp" "sentinel announce-ip $self" \
    "sentinel myid $(echo "$POD_NAME" | sha1sum | cut -c 1-40)" "sentinel monitor main $(primary) 6379 2" \
    "sentinel down-after-milliseconds main 5000" "sentinel failover-timeout main 10000" >/tmp/sentinel.conf
  exec redis-server /tmp/sentinel.conf --sentinel
  ;;
ready)
  redis-cli info replication | grep -q -e role:master -e master_link_status:up
  ;;
hand-over)
  [ "$(replication localhost role)" = master ] || exit 0
  others=$(echo "$members" | tr ' ' '\n' | grep -v -F -x "$self")
  # Sentinel names the new primary when it next asks the replicas, a second after it last did. So have it ask now, and
  # let part of that second pass before the writes stop. Redis 6 refuses these commands, and pauses for longer.
  redis-cli -p 26379 sentinel debug info-period 1
  sleep 0.15
  redis-cli -p 26379 sentinel debug info-period 10000
  sleep 0.3
  # Sentinel alone would let this member go on taking writes, which the new primary never sees.
  trap 'redis-cli client unpause' EXIT
  redis-cli client pause 10000 write
  offset=$(replication localhost master_repl_offset)
  for member in $others; do
    theirs=$(replication "$member" slave_repl_offset)
    [ "${theirs:-$offset}" -ge "$offset" ]
  done
  redis-cli -e -p 26379 sentinel failover main
  for _ in $(seq 80); do
    # Stepping down ends the wait of the paused writes, a second before Sentinel names the new primary.
    for member in $others; do
      if [ "$(replication "$member" role)" = master ]; then
        redis-cli -e replicaof "$member" 6379
        redis-cli client unpause
        # A Sentinel that outlived this one without hearing of the change would promote another member.
        named=$(for each in $members; do primary_by "$each"; done | sort -u)
        [ "$named" != "$member" ] || exit 0
      fi
    done
    sleep 0.1
  done
  exit 1
  ;;
esac
