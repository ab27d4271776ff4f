-- One step on one session, as handover.Memory.Apply defines it.
-- KEYS: the session. ARGV: kind, epoch, opened, time to live in milliseconds, and a record if any.
local CLAIM, READ = '0', '1'
local key, kind, given = KEYS[1], ARGV[1], tonumber(ARGV[2])

local function whole(number)
  return string.format('%.0f', number)
end

local row = redis.call('HMGET', key, 'epoch', 'written', 'opened', 'muddled')
local previous, written, opened = tonumber(row[1]) or 0, tonumber(row[2]) or 0, tonumber(row[3]) or 0
local epoch, muddled, record = previous, tonumber(row[4]) or 0, false

if kind == READ then
  record = written ~= given and redis.call('HGET', key, 'record')
elseif kind == CLAIM then
  epoch = math.max(previous + 1, given)
  if tonumber(ARGV[3]) <= previous then
    muddled = epoch
  end
  redis.call('HSET', key, 'epoch', whole(epoch), 'muddled', whole(muddled))
  redis.call('PEXPIRE', key, ARGV[4])
  record = redis.call('HGET', key, 'record')
elseif given > written then
  epoch, written, opened = math.max(previous, given), given, tonumber(ARGV[3])
  redis.call('HSET', key, 'epoch', whole(epoch), 'written', ARGV[2], 'opened', ARGV[3])
  if ARGV[5] then
    redis.call('HSET', key, 'record', ARGV[5])
  end
  redis.call('PEXPIRE', key, ARGV[4])
end
return {epoch, previous, muddled, written, opened, record}
