-- calls: which task a caller with no idempotency key means when it repeats a request.
--
--   call:PRINT    by a request's fingerprint, the tasks whose outcome has not been handed over,
--                 each with the process that holds a caller waiting for it
--   called:ID     a task's fingerprint

local MOST_ALIKE, KEPT_FOR = 64, 8 * 86400000
local ANSWER_REPEATS_FOR, RESULT_WAITS_FOR = 300000, 3600000

-- Whether a person was asked anything in this task's tree: true, false, or nil if it is too large to tell.
local function has_asked(root)
  local found, place = {root}, 1
  while found[place] do
    local task = found[place]
    if addresses.is_for_people(task.to) then
      -- Of mail to people, only a question is bound to its sender.
      if task == root or task.bound or task.hop then return true end
    elseif task.children then
      if #found + task.children > CHUNK then return nil end
      for _, id in ipairs(call('LRANGE', prefix .. 'children:' .. task.id, 0, -1)) do
        local child = load_task(id)
        if child and not child.linked then found[#found + 1] = child end
      end
    end
    place = place + 1
  end
  return false
end

local function is_held(entry)
  return entry.holder and entry.ends > now and (entry.holder == caller or notices.is_listening(entry.holder))
end

local function is_stale(task, entry)
  if not task or task.state == 'cancelled' then return true end
  if entry.handed then return entry.handed + ANSWER_REPEATS_FOR < now end
  return task.ended and task.ended + RESULT_WAITS_FOR < now and has_asked(task) == false
end

local function entry_of(id)
  local fingerprint = call('GET', prefix .. 'called:' .. id)
  local packed = fingerprint and call('HGET', prefix .. 'call:' .. fingerprint, id)
  if packed then return decode(packed), prefix .. 'call:' .. fingerprint end
end

local function forget(key, id)
  call('HDEL', key, id)
  call('UNLINK', prefix .. 'called:' .. id)
end

-- open_call: the caller waits up to `hold` for the request with this fingerprint. An earlier one that
-- someone still waits for is another request, unless it is a question or has asked one.
-- Replies: the id under which to post it: an earlier task's, or else `id`.
function ops.open_call(fingerprint, id, hold, is_question)
  local key = prefix .. 'call:' .. fingerprint
  local stored, chosen, has_walked = call('HGETALL', key), nil, false
  local count = #stored / 2
  for place = 1, #stored, 2 do
    local entry, task = decode(stored[place + 1]), load_task(stored[place])
    local held = is_held(entry)
    -- A held one with no task is about to be posted.
    if (task or not held) and is_stale(task, entry) then
      forget(key, stored[place])
      count = count - 1
    elseif not chosen then
      local is_same = not held or is_question
      if not is_same and not has_walked and task and (task.children or task.hop) then
        is_same, has_walked = has_asked(task), true
      end
      if is_same then id, chosen = stored[place], entry end
    end
  end
  if not chosen and count >= MOST_ALIKE then return id end
  local entry = chosen or {is_question = is_question}
  entry.holder, entry.ends = caller, now + hold
  call('HSET', key, id, encode(entry))
  call('PEXPIRE', key, KEPT_FOR)
  call('SET', prefix .. 'called:' .. id, fingerprint, 'PX', KEPT_FOR)
  return id
end

-- close_call: the caller has stopped waiting, with the outcome `handed` over or not. Replies: 0.
function ops.close_call(id, handed)
  local entry, key = entry_of(id)
  if not entry then return 0 end
  local task = load_task(id)
  if not task or handed and not (entry.is_question and task.state == 'done') then
    forget(key, id)
  else
    entry.holder, entry.handed = nil, entry.handed or handed and now or nil
    call('HSET', key, id, encode(entry))
    if entry.handed then
      call('PEXPIRE', prefix .. 'called:' .. id, 2 * ANSWER_REPEATS_FOR)
      if call('HLEN', key) == 1 then call('PEXPIRE', key, 2 * ANSWER_REPEATS_FOR) end
    end
  end
  return 0
end

-- is_abandoned: whether the task is open, nobody waits for it, and its end would lose no person's answer.
function queries.is_abandoned(id)
  local entry, task = entry_of(id), load_task(id)
  return task and not task.ended and not (entry and is_held(entry)) and has_asked(task) == false
end
