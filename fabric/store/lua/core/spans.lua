-- spans: what a host has not yet exported, kept so that another can export it if this one dies.
--
--   spans:HOST    a sketch of each span that others name as their parent; a run's is under ID:RUN
--   lost_spans    what dead hosts left, in the form of LostSpan

-- Bounds for when no host takes them, since tracing was turned off.
local MOST_LOST, LOST_KEPT_FOR = 50000, 3600000

local function push_lost(lost)
  lost.noticed_at = lost.noticed_at or now
  later('RPUSH', prefix .. 'lost_spans', encode(lost))
end

local function take_sketch(token, name)
  local key = prefix .. 'spans:' .. token
  local packed = call('HGET', key, name)
  if not packed then return nil end
  call('HDEL', key, name)
  return decode(packed)
end

-- The task's run died with the host `token`.
function hosts.lose_run(token, task)
  local sketch = take_sketch(token, task.id .. ':' .. task.run)
  if sketch then return push_lost({sketch = sketch, crashed = true}) end
  -- Whatever ended the task, its run may have been stopped and exported since.
  if task.ended or not (task.trace or meta.traced) then return end
  local envelope = {
    kind = 'dispatch', id = task.id, to = task.to, sender = task.sender, key = task.key, trace = task.trace,
    conversation = task.conversation or task.root, run = task.run, attempt = task.attempt,
    at = task.since or task.started or task.created,
  }
  push_lost({run = {'claim', envelope, '', 0, ready.past(task)}, service = addresses.queue_name(task.to), crashed = true})
end

-- Give up a chunk of a dead host's other sketches. Returns whether some may be left.
function hosts.lose_spans(token)
  local names = call('HRANDFIELD', prefix .. 'spans:' .. token, CHUNK)
  for _, name in ipairs(names) do
    local kept = take_sketch(token, name)
    -- The host may have died while it exported another's.
    push_lost(kept.noticed_at and kept or {sketch = kept})
  end
  call('LTRIM', prefix .. 'lost_spans', -MOST_LOST, -1)
  call('PEXPIRE', prefix .. 'lost_spans', LOST_KEPT_FOR)
  return #names == CHUNK
end
