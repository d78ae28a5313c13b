-- Queries that change nothing.

local SHOWN_WAITS = 20

local function waits_of(task)
  local waits = {}
  if task.place == 'behind' then
    local holder = mailbox.holder(task)
    waits[1] = {kind = 'key', address = holder.to, task_id = holder.id}
  elseif task.listed then
    local queue = load_queue(addresses.queue_name(task.to))
    local kind = next(queue.hosts) and breaker.is_up(queue) and 'slot' or queue.tripped and 'breaker' or 'actor'
    local _, due = pacing.room(queue)
    waits[1] = {kind = queue.paused and 'pause' or due and 'limit' or kind, address = task.to, due = due}
  elseif task.due then
    waits[1] = {kind = 'timer', address = task.to, due = task.due}
  elseif task.children and not task.ended then
    for _, id in ipairs(call('LRANGE', prefix .. 'children:' .. task.id, -4 * CHUNK, -1)) do
      local child = load_task(id)
      if child and child.awaited then
        local kind = child.own == 'receive' and 'mail' or child.own == 'signal' and 'signal'
          or child.own and 'timer' or 'subtask'
        waits[#waits + 1] = {kind = kind, address = child.to, task_id = id, due = child.due}
        if #waits == SHOWN_WAITS then break end
      end
    end
  end
  return waits
end

-- describe: a task's record and what it waits for. Replies: {record, waits} | a refusal.
function queries.describe(id)
  local task = load_task(id)
  return task and {task, waits_of(task)} or refuse('gone', id)
end

-- children: a chunk of a task's children. Replies: {ids, where to go on}.
function queries.children(id, first)
  return {call('LRANGE', prefix .. 'children:' .. id, first, first + CHUNK - 1), first + CHUNK}
end

function queries.review(first, count)
  return call('ZRANGE', prefix .. 'review', first, first + count - 1)
end

-- milestones: the retries and handoffs in a chunk of a task's log. Replies: {{cursor, envelope}..., where to go on}.
function queries.milestones(id, first)
  local kept = {}
  for place, envelope in ipairs(load_list('events:' .. id, first, first + CHUNK - 1)) do
    if envelope.kind == 'retry' or envelope.kind == 'handoff' then kept[#kept + 1] = {first + place, envelope} end
  end
  return {kept, first + CHUNK}
end

function queries.state(address, key)
  local spec = addresses.spec(address)
  if not spec then return refuse('unknown', address) end
  if not spec.stateful then return refuse('stateless', address) end
  return call('HGET', prefix .. 'state:' .. address, key)
end

-- settings: the app's settings, unless they are the `known` ones. Replies: the settings | false.
function queries.settings(known)
  return settings.digest ~= known and {digest = settings.digest, whole = call('GET', prefix .. 'whole_settings')}
end

-- tools: the descriptions of the agents and channels that are up.
function queries.tools()
  local found, entries = {}, call('HGETALL', prefix .. 'tools')
  for place = 1, #entries, 2 do
    if breaker.is_up(load_queue(entries[place])) then found[#found + 1] = entries[place + 1] end
  end
  return found
end

function queries.health()
  return call('GET', prefix .. 'health')
end

-- overview: every queue with its hosts' heartbeats, and the totals of the app.
function queries.overview()
  local queues, open = {}, 0
  for _, name in ipairs(call('HKEYS', prefix .. 'addresses')) do
    if not addresses.spec(name).subscribers then
      local queue, heartbeats, held, waiting = load_queue(name), {}, 0, 0
      for token, host in pairs(queue.hosts) do
        local heartbeat = decode(call('HGET', prefix .. 'hosts', token))
        heartbeat.token, held = token, held + host.held
        waiting = waiting + math.max(host.capacity - heartbeat.concurrency, 0)
        heartbeats[#heartbeats + 1] = heartbeat
      end
      queues[#queues + 1] = {
        address = name, ready = ready.backlog(queue), running = math.max(held - waiting, 0), waiting = waiting,
        hosts = heartbeats, up = breaker.is_up(queue), tripped = queue.tripped ~= nil, paused = queue.paused,
        open = queue.open, failed = queue.failed, replicas = addresses.spec(name).replicas, scale = queue.scale,
      }
      if settings.paces[name] then pacing.describe(queue, queues[#queues]) end
      open = open + queue.open
    end
  end
  return {
    queues = queues, timers = call('ZCARD', prefix .. 'timers'), review = call('ZCARD', prefix .. 'review'),
    finished = call('LLEN', prefix .. 'finished'), open = open, memory_used = meta.used, memory_limit = meta.room,
  }
end
