#!lua flags=no-writes
-- Returns {processed, failed, scheduled, retrying, dead}.
return {
  tonumber(redis.call('GET', KEY.stat .. 'processed')) or 0,
  tonumber(redis.call('GET', KEY.stat .. 'failed')) or 0,
  redis.call('ZCARD', KEY.schedule) + redis.call('ZCARD', KEY.set .. 'schedule'),
  redis.call('ZCARD', KEY.retry) + redis.call('ZCARD', KEY.set .. 'retry'),
  redis.call('ZCARD', KEY.dead) + redis.call('ZCARD', KEY.set .. 'dead'),
}
