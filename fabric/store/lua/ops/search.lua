-- Finding root tasks, and whose they are.

local function matches(task, wanted)
  return not task.member and not task.own
    and (not wanted.owner or task.owner == wanted.owner)
    and (not wanted.conversation or (task.conversation or task.id) == wanted.conversation)
    and (not wanted.address or task.to == wanted.address or task.first == wanted.address)
    and (not wanted.key or task.key == wanted.key)
    and (not wanted.open or not task.ended)
    and (not wanted.states or wanted.states[task.state])
end

-- Both of these give a chunk of ids, newest first, each followed by its place, and whether more may follow.
local function from_index(key, before)
  local entries = call('ZRANGE', key, before and '(' .. before or '+inf', '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, CHUNK, 'WITHSCORES')
  return entries, #entries == 2 * CHUNK
end

local function from_finished(before)
  local key, trimmed, entries = prefix .. 'finished', meta.trimmed or 0, {}
  local stop = math.min(before and before - trimmed or math.huge, call('LLEN', key))
  local first = math.max(stop - CHUNK, 0)
  local ids = stop > 0 and call('LRANGE', key, first, stop - 1) or {}
  for place = #ids, 1, -1 do
    entries[#entries + 1] = ids[place]
    entries[#entries + 1] = trimmed + first + place - 1
  end
  return entries, first > 0
end

-- search: at most `most` matches from one chunk of `source`, which is an index or 'finished', below the place `before`.
-- Replies: {ids, the place to go on from | false}.
function queries.search(source, wanted, most, before)
  local entries, has_more
  if source == 'finished' then
    entries, has_more = from_finished(tonumber(before))
  else
    local key = source == 'conversation' and listing.key_of_conversation(wanted.conversation)
      or prefix .. (source == 'owned' and 'owned:' .. wanted.owner or source)
    entries, has_more = from_index(key, before)
    if source == 'conversation' and not has_more then
      -- A root that names no conversation begins one under its own id.
      local root = load_task(wanted.conversation)
      if root and not root.root and not root.conversation then
        entries[#entries + 1] = root.id
        entries[#entries + 1] = 0
      end
    end
  end
  local found = {}
  for index = 1, #entries, 2 do
    if #found == most then return {found, tostring(entries[index - 1])} end
    local task = load_task(entries[index])
    if task and matches(task, wanted) then found[#found + 1] = task.id end
  end
  return {found, has_more and tostring(entries[#entries])}
end

-- owner: whose a task is. Detached work is its starter's while that is stored. Replies: the owner | false.
function queries.owner(id)
  local task = load_task(id)
  for _ = 1, CHUNK do
    local root = task and trees.root(task)
    if not root or root.owner then return root and root.owner end
    task = root.parent and load_task(root.parent)
  end
end
