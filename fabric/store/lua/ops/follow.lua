-- watch: tell the caller of a task's end, now or when it comes. Replies: 0 | a refusal.
function queries.watch(id)
  local task = load_task(id)
  if not task then return refuse('gone', id) end
  if task.ended then events.send_outcome(caller, task) else notices.enlist(task, 'watchers') end
  return 0
end

-- end_stands: whether the task has not been trimmed or opened again since its end numbered `seq`.
function queries.end_stands(id, seq)
  local task = load_task(id)
  return task and task.seq == seq
end

-- claim_stands: whether the caller still has this claim. Replies: the state of the task's key, or "" | false.
function queries.claim_stands(id, run)
  local task = hosts.held(id, run)
  return task and ready.state(task)
end

-- read_events: a page of a task's events after `cursor`; with `tree`, of all tasks below it too.
-- The caller is told when there are more. Replies: {{cursor, envelope}...}, the new cursor, the task
-- whose stirring to wait for, and "more", "wait" or "ended" | a refusal.

local PAGE_BYTES = 1048576

local function final_event(task)
  local envelope = events.stamp(task, events.outcome(task), task.ended)
  envelope.body = not task.causes and records.body(task.id) or nil
  return envelope
end

local function logged_event(id, place)
  return decode(call('LINDEX', prefix .. 'events:' .. id, place - 1))
end

local function is_within(task, top)
  while task and task ~= top and (task.depth or 0) > (top.depth or 0) do task = load_task(task.parent) end
  return task == top
end

-- The event at a place in the tree's index, unless it is outside `top` or an end that a replay undid.
local function indexed_event(root, top, cursor)
  local id, place = decode(call('LINDEX', prefix .. 'tree:' .. root.id, cursor - 1))
  local task = load_task(id)
  if not task or top ~= root and not is_within(task, top) then return nil end
  if place > 0 then return logged_event(id, place) end
  if task.seq == -place then return final_event(task), task == top end
end

function queries.read_events(id, cursor, tree)
  local task = load_task(id)
  if not task or task.root and not load_task(task.root) then return refuse('gone', id) end
  local source = tree and trees.root(task) or task
  local count = (tree and source.logged or not tree and task.events) or 0
  local page, bytes = {}, 0
  for _ = 1, CHUNK do
    if cursor >= count or bytes > PAGE_BYTES then break end
    cursor = cursor + 1
    local envelope, is_last
    if tree then envelope, is_last = indexed_event(source, task, cursor) else envelope = logged_event(id, cursor) end
    if envelope then page[#page + 1], bytes = {cursor, envelope}, bytes + #(envelope.body or '') end
    if is_last then return {page, cursor, source.id, 'ended'} end
  end
  if cursor < count then return {page, cursor, source.id, 'more'} end
  if not task.ended then
    notices.enlist(source, 'readers')
    return {page, cursor, source.id, 'wait'}
  end
  if cursor == count and not (tree and count > 0) then page[#page + 1] = {cursor + 1, final_event(task)} end
  return {page, cursor, source.id, 'ended'}
end
