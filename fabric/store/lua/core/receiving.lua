-- receiving: the holder of a key takes the messages queued behind it.
--
-- A taken message stays in the mailbox, and ends only with its receiver's successful commit.
-- `receivers` are the holder's open requests for one; `taken` maps each served request to its message.

-- Handed-off tasks and orders to forget the key are not messages: they keep their own turn.
local LOOK_AHEAD = 50

local function next_message(holder)
  local taken, count = {}, 0
  for _, message_id in pairs(holder.taken or taken) do taken[message_id], count = true, count + 1 end
  for _, id in ipairs(call('ZRANGE', mailbox.followers_key(holder), 0, count + LOOK_AHEAD)) do
    local task = not taken[id] and load_task(id)
    if task and not task.own and not task.hop then return task end
  end
end

function receiving.offer(holder)
  while holder.receivers and holder.receivers[1] do
    local request = load_task(holder.receivers[1])
    if not request.ended then
      local message = next_message(holder)
      if not message then return end
      holder.taken = holder.taken or {}
      holder.taken[request.id] = message.id
      tasks.finish(request, nil, records.body(message.id))
    end
    table.remove(holder.receivers, 1)
    save(holder)
  end
end

function receiving.ask(holder, request)
  request.state, request.since = 'waiting', now
  holder.receivers = holder.receivers or {}
  table.insert(holder.receivers, request.id)
  save(holder)
  receiving.offer(holder)
end

-- The messages that the handler saw share its result.
function receiving.complete(holder, request_ids, result)
  for _, request_id in ipairs(request_ids) do
    local message_id = holder.taken and holder.taken[request_id]
    local message = message_id and load_task(message_id)
    if message then tasks.finish(message, nil, result) end
  end
end
