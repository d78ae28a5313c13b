-- questions: what a task has asked of a person or a channel, and the ways by which an answer finds it.
--
--   question:ID, question-body:ID    a question, by its visit's id; what it says, while it is open
--   asked:ADDRESS     the questions put to an address: the closed ones by time, then the open ones
--   asking, handed    every open question, the oldest first; those about a task that was handed to a person
--   asking-filled     how far the search has come for those that an earlier version left out of these two
--   question-by:CLUE  the question that a reply code, a link's hash or a thread leads to
--
-- A closed question expires with its clues, after long enough to tell a late answerer what became of it.

local DAY, WEEK, MOST_CLUES, MOST_RECENT = 86400000, 7 * 86400000, 50, 20
local OPEN = 2 ^ 52
-- Letters and digits alternate, so that a code is no word, and none can be misread for another.
local LETTERS, DIGITS = 'ACDEFGHJKMNPQRTUVWXY', '2345679'

function questions.load(id)
  local packed = id and call('GET', prefix .. 'question:' .. id)
  return packed and decode(packed)
end

function questions.save(question)
  call('SET', prefix .. 'question:' .. question.id, encode(question), 'KEEPTTL')
end

-- The question, and the channel on which its clue went out.
function questions.by(clue)
  local id, channel = string.match(call('GET', prefix .. 'question-by:' .. clue) or '', '^(%x+) (.*)$')
  return questions.load(id), channel
end

function questions.code_clue(address, code)
  return 'code:' .. address .. ':' .. code
end

-- Returns whether the clue was free. The first, its code, stays however many tries add theirs.
function questions.add_clue(question, clue, channel)
  if not call('SET', prefix .. 'question-by:' .. clue, question.id .. ' ' .. (channel or ''), 'NX') then return false end
  if question.closed then call('PEXPIRE', prefix .. 'question-by:' .. clue, WEEK) end
  table.insert(question.clues, clue)
  if #question.clues > MOST_CLUES then
    call('UNLINK', prefix .. 'question-by:' .. table.remove(question.clues, MOST_CLUES / 2))
  end
  return true
end

-- A channel's codes are of odd length and a person's of even, so one reply cannot name both.
local function assign_code(question)
  local length = addresses.queue_name(question.to) == question.to and 5 or 4
  for try = 0, math.huge do
    local digest, code = redis.sha1hex(question.id .. try), ''
    for place = 1, length + 2 * math.floor(try / 8) do
      local alphabet = place % 2 == 1 and LETTERS or DIGITS
      local pick = tonumber(string.sub(digest, 2 * place - 1, 2 * place), 16) % #alphabet + 1
      code = code .. string.sub(alphabet, pick, pick)
    end
    if questions.add_clue(question, questions.code_clue(question.to, code)) then return code end
  end
end

-- The same for every delivery of one visit to one address, and never again.
function questions.visit_id(task)
  if task.round then return string.format('%s%02x%02x', task.id, task.hop or 0, task.round) end
  return task.hop and string.format('%s%02x', task.id, task.hop) or task.id
end

function questions.enlist(question, place)
  call('ZADD', prefix .. 'asking', place, question.id)
  if question.first then call('ZADD', prefix .. 'handed', place, question.id) end
end

function questions.open(task, summary, body)
  local id = questions.visit_id(task)
  local question = {
    id = id, task = task.id, to = task.to, asked = now, sender = task.sender, first = task.first, clues = {},
    gist = summary.gist, choices = summary.choices, has_schema = summary.has_schema, channels = {},
  }
  question.code = assign_code(question)
  memory.count(#body)
  call('SET', prefix .. 'question-body:' .. id, body)
  local place = OPEN + next_seq()
  call('ZADD', prefix .. 'asked:' .. task.to, place, id)
  questions.enlist(question, place)
  call('PERSIST', prefix .. 'asked:' .. task.to)
  task.question, task.has_asked = id, true
  save(task)
  return question
end

local function unlist(question)
  call('ZREM', prefix .. 'asking', question.id)
  if question.first then call('ZREM', prefix .. 'handed', question.id) end
end

function questions.close(task, how)
  local question, index = questions.load(task.question), prefix .. 'asked:' .. task.to
  task.question = nil
  save(task)
  if not question then return end
  unlist(question)
  question.closed, question.closed_at = how, now
  local kept = how == 'answered' and math.min(settings.retention, WEEK) or WEEK
  call('SET', prefix .. 'question:' .. question.id, encode(question), 'PX', kept)
  call('UNLINK', prefix .. 'question-body:' .. question.id)
  for _, clue in ipairs(question.clues) do call('PEXPIRE', prefix .. 'question-by:' .. clue, kept) end
  call('ZADD', index, now, question.id)
  call('ZREMRANGEBYSCORE', index, '-inf', now - WEEK)
  if call('ZCOUNT', index, OPEN, '+inf') == 0 then call('PEXPIRE', index, WEEK) end
end

local function load_all(ids, found)
  for _, id in ipairs(ids) do found[#found + 1] = questions.load(id) or nil end
  return found
end

-- An earlier version closes questions without unlisting them.
function questions.list(index, first, count)
  local found = {}
  for _, id in ipairs(call('ZRANGE', prefix .. index, first, first + count - 1)) do
    local question = questions.load(id)
    if question and not question.closed then found[#found + 1] = question else unlist({id = id, first = true}) end
  end
  return found
end

function questions.list_open(address, first, count)
  return load_all(call('ZRANGE', prefix .. 'asked:' .. address, OPEN, '+inf', 'BYSCORE', 'LIMIT', first, count), {})
end

-- The latest open questions and those closed in the last day, and whether there may be more.
function questions.recent(address)
  local index = prefix .. 'asked:' .. address
  local open = call('ZRANGE', index, '+inf', OPEN, 'BYSCORE', 'REV', 'LIMIT', 0, MOST_RECENT)
  local closed = call('ZRANGE', index, OPEN - 1, now - DAY, 'BYSCORE', 'REV', 'LIMIT', 0, MOST_RECENT)
  return load_all(closed, load_all(open, {})), #open == MOST_RECENT or #closed == MOST_RECENT
end

-- A bare "yes" on that channel may now be meant for this message instead. Our own notes are about the question.
function questions.note_later_mail(message, channel)
  local index = prefix .. 'asked:' .. message.to
  if message.is_note or call('EXISTS', index) == 0 then return end
  for _, id in ipairs(call('ZRANGE', index, '+inf', OPEN, 'BYSCORE', 'REV', 'LIMIT', 0, MOST_RECENT)) do
    local question = id ~= questions.visit_id(message) and questions.load(id)
    for _, entry in ipairs(question and question.channels or {}) do
      if entry.name == channel and not entry.followed then
        entry.followed = true
        questions.save(question)
      end
    end
  end
end

local function all_of(person_id)
  return load_all(call('ZRANGE', prefix .. 'asked:person:' .. person_id, 0, -1), {})
end

personal.questions = {
  export = function(person_id)
    local found = {}
    for place, question in ipairs(all_of(person_id)) do
      found[place] = {code = question.code, gist = question.gist, asked = question.asked, state = question.closed or 'open'}
    end
    return found[1] and found
  end,
  erase = function(person_id)
    for _, question in ipairs(all_of(person_id)) do
      unlist(question)
      call('UNLINK', prefix .. 'question:' .. question.id, prefix .. 'question-body:' .. question.id)
      for _, clue in ipairs(question.clues) do call('UNLINK', prefix .. 'question-by:' .. clue) end
    end
    call('UNLINK', prefix .. 'asked:person:' .. person_id, prefix .. 'notes:person:' .. person_id)
  end,
}
