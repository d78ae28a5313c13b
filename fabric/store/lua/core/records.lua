-- records: the keys of one app, and the records that a tick reads once and writes once.
--
-- Redis is the only authority and its clock the only clock, in whole milliseconds.
-- Bodies (payloads, results, state) are opaque strings. Records are MessagePack maps.
--
--   settings, meta       the app's limits; its sequence number, pulse and memory use
--   addresses, people    who can be reached
--   queues               per agent, channel or router: hosts, backlog counts and breaker
--   task:ID, body:ID     a task; its payload, replaced by its result
--   events:ID, children:ID, handoffs:ID, tree:ROOT    lists that belong to a task
--   mailbox:QUEUE/KEY    the tasks of one key in order; the first holds the key
--   ready:QUEUE/PRIORITY tasks that any host may claim; movable:QUEUE, those with elsewhere to go
--   state:QUEUE          each key's state
--   hosts, leases, held:HOST
--   timers, deadlines, ailing, chores    what a sweep looks at
--   finished, review     settled trees, oldest first; failures that need a look

local prefix, caller = KEYS[1], ARGV[1]
local call, encode, decode = redis.call, cmsgpack.pack, cmsgpack.unpack

-- `ops` write and are answered from memory when repeated; `queries` are safe to run again.
local ops, queries = {}, {}
local records, notices, events, addresses, memory, ready, mailbox = {}, {}, {}, {}, {}, {}, {}
local breaker, tasks, trees, handoff, deadlock, receiving, hosts, chores = {}, {}, {}, {}, {}, {}, {}, {}

-- How much of a job of any size one tick does.
local CHUNK = 500

local stored = call('MGET', prefix .. 'settings', prefix .. 'meta', prefix .. 'answered:' .. caller)
local settings = stored[1] and decode(stored[1])
local meta = stored[2] and decode(stored[2])
  or {seq = 0, open = 0, skew = 0, pulse = 0, grace = 0, used = 0, room = 0, unmeasured = 0}
local meta_changed = false
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000) + meta.skew

local function next_seq()
  meta.seq, meta_changed = meta.seq + 1, true
  return meta.seq
end

local function refuse(code, detail)
  return {refused = code, detail = detail}
end

local function is_ended(task)
  return task.ended ~= nil
end

local known_tasks, changed_tasks, known_queues, changed_queues = {}, {}, {}, {}

local function load_task(id)
  local task = known_tasks[id]
  if task == nil then
    local packed = call('GET', prefix .. 'task:' .. id)
    task = packed and decode(packed)
    known_tasks[id] = task
  end
  return task
end

local function save(task)
  known_tasks[task.id], changed_tasks[task.id] = task, task
end

local function load_queue(name)
  local queue = known_queues[name]
  if not queue then
    local packed = call('HGET', prefix .. 'queues', name)
    queue = packed and decode(packed) or {name = name, hosts = {}, critical = 0, normal = 0, bulk = 0, turn = 0}
    known_queues[name] = queue
  end
  return queue
end

local function edit_queue(name)
  local queue = load_queue(name)
  changed_queues[name] = queue
  return queue
end

local function load_list(key, first, last)
  local items = call('LRANGE', prefix .. key, first, last)
  for index = 1, #items do items[index] = decode(items[index]) end
  return items
end

function records.delete_task(task)
  local id = task.id
  known_tasks[id], changed_tasks[id] = false, nil
  call('UNLINK', prefix .. 'task:' .. id, prefix .. 'body:' .. id)
  if task.events or task.logged or task.hop then
    call('UNLINK', prefix .. 'events:' .. id, prefix .. 'tree:' .. id, prefix .. 'handoffs:' .. id)
  end
end

function records.write_changes()
  local pairs_to_set, count = {}, 0
  for id, task in pairs(changed_tasks) do
    pairs_to_set[count + 1], pairs_to_set[count + 2], count = prefix .. 'task:' .. id, encode(task), count + 2
    if count >= 2 * CHUNK then
      call('MSET', unpack(pairs_to_set))
      pairs_to_set, count = {}, 0
    end
  end
  if meta_changed then
    pairs_to_set[count + 1], pairs_to_set[count + 2], count = prefix .. 'meta', encode(meta), count + 2
  end
  if count > 0 then call('MSET', unpack(pairs_to_set)) end
  for name, queue in pairs(changed_queues) do call('HSET', prefix .. 'queues', name, encode(queue)) end
end
