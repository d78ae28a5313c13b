-- ready: tasks that may run, and their claim by the host with the most room.
--
-- A host states how many tasks it may hold, and whichever tick makes a task ready claims it on
-- that host's behalf. A claim is numbered (`run`), and only its holder can write for the task.

-- Deeper and resumed work sorts before new roots, so that trees finish before more begin.
local BAND, DEEPEST_BAND = 2 ^ 44, 200
local NORMAL_PER_BULK = 3

local function ready_key(queue, priority)
  return prefix .. 'ready:' .. queue.name .. '/' .. priority
end

function ready.backlog(queue)
  return queue.critical + queue.normal + queue.bulk
end

-- A ready list is in order of arrival only within each band of depth, so look at the first task of each.
function ready.longest_wait(queue)
  local since = now
  for _, priority in ipairs({'critical', 'normal', 'bulk'}) do
    local key, from = ready_key(queue, priority), '-inf'
    while from do
      local id, score = unpack(call('ZRANGE', key, from, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES'))
      if id then since = math.min(since, load_task(id).since or now) end
      from = id and (math.floor(score / BAND) + 1) * BAND
    end
  end
  return now - since
end

local function roomiest_host(queue, past_send)
  if queue.paused or not past_send and breaker.holds(queue) then return nil end
  local best, most = nil, 0
  for token, host in pairs(queue.hosts) do
    local room = host.capacity - host.held
    if room > most then best, most = token, room end
  end
  return best
end

function ready.past(task)
  return {
    hop = task.hop or 0, round = tasks.round(task), children = task.children, crashes = task.crashes, deferrals = task.deferrals,
    sampled = task.sampled, linked = task.linked, handoffs = task.hop and load_list('handoffs:' .. task.id, 0, -1),
  }
end

function ready.state(task)
  local spec = task.key and addresses.spec(task.to)
  return spec and spec.stateful and call('HGET', prefix .. 'state:' .. task.to, task.key) or ''
end

function ready.claim_notice(task, whole, queued)
  local id = task.id
  local envelope = {
    kind = task.hop and 'handoff' or 'dispatch', id = id, to = task.to, sender = task.sender, key = task.key,
    conversation = task.conversation or task.root, run = task.run, body = nil,
  }
  if task.trace or task.priority or task.attempt then
    envelope.trace, envelope.priority, envelope.attempt = task.trace, task.priority, task.attempt
  end
  if task.via then envelope.via = task.via end
  if queued and queued > 0 then envelope.queued = queued end
  local past = (task.run > 1 or task.hop or task.linked) and ready.past(task) or nil
  local state = ready.state(task)
  local size = task.size + #state
  if whole or notices.has_room(task.host, size) then
    envelope.body = records.body(id)
    return (past or state ~= '') and {'claim', envelope, state, 0, past} or {'claim', envelope}
  end
  return {'claim', envelope, '', size, past}
end

local function claim(task, queue, token, waited)
  if task.deadline and task.deadline <= now then
    task.state = 'queued'
    -- Ending it here could recurse through its whole mailbox.
    call('ZADD', prefix .. 'deadlines', task.deadline, task.id)
    return notices.sweep_at(now)
  end
  local host = queue.hosts[token]
  host.held = host.held + 1
  if not task.past_send then breaker.count_claim(queue, task) end
  later('SADD', prefix .. 'held:' .. token, task.id)
  if not task.run and now ~= task.created then task.started = now end
  task.state, task.host, task.run = 'running', token, (task.run or 0) + 1
  local queued = now - (waited and task.since or now)
  if now ~= task.created then task.since = now end
  notices.send(token, ready.claim_notice(task, false, queued))
end

-- With `waited`, its time in the queue began behind its key's holder. Forgetting a key needs no host: a sweep does it.
function ready.add(task, waited)
  if task.own then return tasks.set_timer(task, 'queued', now) end
  local queue = edit_queue(addresses.queue_name(task.to))
  save(task)
  local token = (ready.backlog(queue) == 0 or task.past_send) and roomiest_host(queue, task.past_send)
  if token then return claim(task, queue, token, waited) end

  local priority, seq = task.priority or 'normal', next_seq()
  -- While a breaker is open, its probes take turns.
  local resumed = task.run and not queue.tripped and 1 or 0
  call('ZADD', ready_key(queue, priority), seq - math.min((task.depth or 0) + resumed, DEEPEST_BAND) * BAND, task.id)
  queue[priority], task.listed, task.state = queue[priority] + 1, true, 'queued'
  if not waited then task.since = now end
  if task.has_fallback or #handoff.chain(task) > 0 then
    call('ZADD', prefix .. 'movable:' .. queue.name, seq, task.id)
    task.movable = true
  end
end

local function unlist(task, queue, priority)
  queue[priority], task.listed = queue[priority] - 1, nil
  if task.movable then
    call('ZREM', prefix .. 'movable:' .. queue.name, task.id)
    task.movable = nil
  end
  save(task)
end

function ready.remove(task)
  local queue, priority = edit_queue(addresses.queue_name(task.to)), task.priority or 'normal'
  call('ZREM', ready_key(queue, priority), task.id)
  unlist(task, queue, priority)
end

local function next_priority(queue)
  if queue.critical > 0 then return 'critical' end
  if queue.bulk == 0 then return 'normal' end
  if queue.normal == 0 then return 'bulk' end
  queue.turn = (queue.turn + 1) % (NORMAL_PER_BULK + 1)
  return queue.turn == 0 and 'bulk' or 'normal'
end

-- Hand the backlog to hosts with room. Returns whether a chunk was not enough.
function ready.fill(queue)
  for _ = 1, CHUNK do
    local token = ready.backlog(queue) > 0 and roomiest_host(queue)
    if not token then return false end
    local priority = next_priority(queue)
    local task = load_task(call('ZPOPMIN', ready_key(queue, priority))[1])
    unlist(task, queue, priority)
    claim(task, queue, token, true)
  end
  return true
end
