-- One node's beat, as handover.Memory.Beat defines it. A node's field holds its mark or, once it
-- has left, the time of that as a negative number.
-- KEYS: the roster. ARGV: node, mark, broken, leave, ask, seed, time to live in milliseconds, the
-- highest mark, and the nodes to evict.
local FIRST_EVICTED, REMEMBER_LEFT = 9, 3600e6
local key, self = KEYS[1], 'node:' .. ARGV[1]

local function set(field, number)
  redis.call('HSET', key, field, string.format('%.0f', number))
end

local function members()
  local found, fields = {}, redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 5) == 'node:' then
      found[fields[i]] = tonumber(fields[i + 1])
    end
  end
  return found
end

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local since = tonumber(redis.call('HGET', key, 'since')) or 0
local presumedDead = (tonumber(redis.call('HGET', key, self)) or 0) < 0

if ARGV[3] == 'true' or presumedDead or #ARGV >= FIRST_EVICTED or since == 0 then
  since = math.max(since, now, tonumber(ARGV[8]))
  for _, mark in pairs(members()) do
    since = math.max(since, mark)
  end
  set('since', since)
end
for i = FIRST_EVICTED, #ARGV do
  set('node:' .. ARGV[i], -now)
end
set(self, ARGV[4] == 'true' and -now or tonumber(ARGV[2]))
redis.call('HSETNX', key, 'seed', ARGV[6])
redis.call('PEXPIRE', key, ARGV[7])
if ARGV[5] ~= '0' then
  -- A user without the right to publish only loses time.
  redis.pcall('PUBLISH', key, ARGV[5])
end

local reply = {now, since, redis.call('HGET', key, 'seed')}
for field, mark in pairs(members()) do
  if mark < 0 and now + mark > REMEMBER_LEFT then
    redis.call('HDEL', key, field)
  else
    reply[#reply + 1] = string.sub(field, 6)
    reply[#reply + 1] = mark
  end
end
return reply
