-- records: the keys of one app, and the records that a tick reads once and writes once.
--
-- Redis is the only authority and its clock the only clock, in whole milliseconds.
-- Bodies (payloads, results, state) are opaque strings. Records are MessagePack maps.
--
--   settings, meta       the app's limits; its sequence number, pulse and memory use
--   addresses            what can be reached; people.lua lists the directory's keys
--   queues               per agent, channel or router: hosts, counts, breaker, pause and scale
--   task:ID, body:ID     a task; its payload, replaced by its result
--   events:ID, children:ID, handoffs:ID, tree:ROOT    lists that belong to a task
--   holders, behind:MAILBOX    the task that holds each mailbox, and those that follow it in order
--   ready:QUEUE/PRIORITY tasks that any host may claim; movable:QUEUE, those with elsewhere to go
--   state:QUEUE          each key's state
--   hosts, leases, held:HOST; tallies, the counts of past hosts
--   timers, deadlines, ailing, chores    what a sweep looks at
--   finished, trash, review    settled trees, oldest first; those half deleted; failures to look at

local redis_call, encode, decode = redis.call, cmsgpack.pack, cmsgpack.unpack
local ipairs, pairs, unpack = ipairs, pairs, unpack

-- `ops` write and are answered from memory when repeated; `queries` are safe to run again.
local ops, queries = {}, {}
local records, notices, events, addresses, memory, ready, mailbox = {}, {}, {}, {}, {}, {}, {}
local breaker, tasks, trees, handoff, deadlock, receiving, hosts, chores = {}, {}, {}, {}, {}, {}, {}, {}
local signals, questions, forwarding, parcels = {}, {}, {}, {}
local callers, dialogues, errands = {}, {}, {}
local rates, pacing, deliveries, trails, alerts = {}, {}, {}, {}, {}
local people, personal, campaigns = {}, {}, {}
local archive, funnel, listeners = {}, {}, {}
local routes, responses, goals, listing = {}, {}, {}, {}

-- How much of a job of any size one tick does.
local CHUNK = 500

-- These functions outlive a tick and serve every app, so each tick starts by running all of `resets`.
local resets = {}
local prefix, caller, now, settings, meta, meta_changed
local known_tasks, changed_tasks, changed_bodies, known_queues, changed_queues, pending

function records.begin_tick(app_prefix, process)
  prefix, caller = app_prefix, process
  local stored = redis_call('MGET', prefix .. 'settings', prefix .. 'meta')
  settings = stored[1] and decode(stored[1])
  meta = stored[2] and decode(stored[2])
    or {seq = 0, skew = 0, pulse = 0, grace = 0, used = 0, room = 0, unmeasured = 0}
  local clock = redis_call('TIME')
  now, meta_changed = clock[1] * 1000 + math.floor(clock[2] / 1000) + meta.skew, false
  known_tasks, changed_tasks, changed_bodies, known_queues, changed_queues, pending = {}, {}, {}, {}, {}, {}
  for _, reset in ipairs(resets) do reset() end
end

local function flush(key)
  local command = pending[key]
  pending[key] = nil
  redis_call(unpack(command))
end

-- Every command goes through here, so that it sees what `later` has put off.
local function call(name, key, ...)
  if pending[key] then flush(key) end
  return redis_call(name, key, ...)
end

-- A command that takes many values costs little more than one that takes one.
local function later(name, key, value, partner)
  local command = pending[key]
  local length = command and #command
  if command and command[1] == name and length < CHUNK then
    command[length + 1] = value
    if partner then command[length + 2] = partner end
  else
    if command then flush(key) end
    pending[key] = partner and {name, key, value, partner} or {name, key, value}
  end
end

local function next_seq()
  meta.seq, meta_changed = meta.seq + 1, true
  return meta.seq
end

local function refuse(code, detail)
  return {refused = code, detail = detail}
end

-- A running task is usually read again within milliseconds, and decoding is the dearest part of that.
-- So its table is kept under the very bytes that were stored for it, which can never be stale.
local MOST_DECODED = 2000
local decoded, decoded_count = {}, 0

local function keep_decoded(packed, task)
  if decoded_count >= MOST_DECODED then decoded, decoded_count = {}, 0 end
  decoded[packed], decoded_count = task, decoded_count + 1
end

local function take_decoded(packed)
  local task = decoded[packed]
  if not task then return decode(packed) end
  decoded[packed], decoded_count = nil, decoded_count - 1
  return task
end

local function load_task(id)
  local task = known_tasks[id]
  if task == nil then
    local packed = redis_call('GET', prefix .. 'task:' .. id)
    task = packed and take_decoded(packed)
    if task then task.id = id end
    known_tasks[id] = task
  end
  return task
end

local function save(task)
  changed_tasks[task.id] = task
end

local function load_queue(name)
  local queue = known_queues[name]
  if not queue then
    local packed = redis_call('HGET', prefix .. 'queues', name)
    queue = packed and decode(packed) or {name = name, hosts = {}, open = 0, critical = 0, normal = 0, bulk = 0, turn = 0}
    known_queues[name] = queue
  end
  return queue
end

local function edit_queue(name)
  local queue = changed_queues[name]
  if not queue then
    queue = load_queue(name)
    changed_queues[name] = queue
  end
  return queue
end

local function load_list(key, first, last)
  local items = call('LRANGE', prefix .. key, first, last)
  for index = 1, #items do items[index] = decode(items[index]) end
  return items
end

function records.add_task(task)
  known_tasks[task.id], changed_tasks[task.id] = task, task
end

-- A body on its way in is a string, or a parcel, which has a `key` and a `size`.
function records.body(id)
  local body = changed_bodies[id]
  if body and not body.key then return body end
  return redis_call('GET', body and body.key or prefix .. 'body:' .. id)
end

function records.size_of(body)
  return body.size or #body
end

function records.set_body(task, body)
  local size = records.size_of(body)
  task.size, changed_bodies[task.id] = size, body
  memory.count(size)
end

function records.delete_task(task)
  local id = task.id
  known_tasks[id], changed_tasks[id], changed_bodies[id] = false, nil, nil
  redis_call('UNLINK', prefix .. 'task:' .. id, prefix .. 'body:' .. id)
  if task.owner or task.conversation then listing.forget(task) end
  if task.in_history then deliveries.unlist(task) end
  if task.dialogue then dialogues.forget(task) end
  if task.provider_ids or task.awaited_on then trails.forget(task) end
  if task.events or task.logged or task.hop then
    for _, list in ipairs({'events:', 'tree:', 'handoffs:'}) do call('UNLINK', prefix .. list .. id) end
  end
end

function records.write_changes()
  local strings, count = {}, 0
  local function set(key, value)
    strings[count + 1], strings[count + 2], count = key, value, count + 2
    if count == 2 * CHUNK then
      redis_call('MSET', unpack(strings))
      count = 0
    end
  end
  local task_prefix, body_prefix = prefix .. 'task:', prefix .. 'body:'
  for id, task in pairs(changed_tasks) do
    task.id = nil
    local packed = encode(task)
    task.id = id
    set(task_prefix .. id, packed)
    if task.host then keep_decoded(packed, task) end
  end
  for id, body in pairs(changed_bodies) do
    if body.key then parcels.store(body, body_prefix .. id) else set(body_prefix .. id, body) end
  end
  if meta_changed then set(prefix .. 'meta', encode(meta)) end
  if count > 0 then redis_call('MSET', unpack(strings, 1, count)) end
  for name, queue in pairs(changed_queues) do redis_call('HSET', prefix .. 'queues', name, encode(queue)) end
  for key in pairs(pending) do flush(key) end
  known_tasks, changed_tasks, changed_bodies = nil, nil, nil
end
