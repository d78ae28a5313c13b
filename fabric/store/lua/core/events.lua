-- events: a task's log of progress, retries and handoffs, and its tree's index over those logs.
-- An index entry is a task's id, then a place in its log or, for its end, its `seq` negated.

local stirred
resets[#resets + 1] = function() stirred = {} end

local function stir(task)
  if not task.readers or stirred[task.id] then return end
  stirred[task.id] = true
  for _, process in ipairs(task.readers) do notices.send(process, {'stirred', task.id}) end
end

local function index(task, place)
  local root = trees.root(task)
  later('RPUSH', prefix .. 'tree:' .. root.id, encode(task.id, place))
  root.logged = (root.logged or 0) + 1
  save(root)
  stir(root)
end

-- Every attempt is a run; so is a resumption that spends no attempt.
function events.stamp(task, envelope, at)
  envelope.id, envelope.sender, envelope.at = task.id, task.to, at
  envelope.run, envelope.attempt = task.run, task.attempt
  return envelope
end

function events.append(task, envelope)
  local packed = encode(events.stamp(task, envelope, now))
  memory.count(#packed)
  later('RPUSH', prefix .. 'events:' .. task.id, packed)
  task.events = (task.events or 0) + 1
  save(task)
  stir(task)
  index(task, task.events)
end

-- The last event is read from the task's record, so most tasks never write a log.
function events.mark_end(task)
  stir(task)
  if (task.root or task.logged or task.children) and not task.own then index(task, -task.seq) end
end

function events.outcome(task)
  local envelope = {kind = 'result', id = task.id, seq = task.seq, body = nil}
  if task.causes then envelope.kind, envelope.causes = 'failure', task.causes end
  if task.hop then envelope.sender = task.to end
  return envelope
end

function events.send_outcome(process, task)
  local envelope = events.outcome(task)
  if task.causes or not task.size then
    notices.send(process, {'ended', envelope})
  elseif notices.has_room(process, task.size) then
    envelope.body = records.body(task.id)
    notices.send(process, {'ended', envelope})
  else
    notices.send(process, {'ended', envelope, task.size})
  end
end
