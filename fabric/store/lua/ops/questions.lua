-- What puts a question, and what takes in all that people send back.
--
--   heard:DIGEST     a provider's message that was dealt with, for as long as providers repeat one
--   notes:ADDRESS    how often this hour a person was told that their reply did nothing

local REPEATS_END, NOTES_AN_HOUR = 4 * 86400000, 10

local function on_channel(question, name)
  for _, entry in ipairs(question.channels) do
    if entry.name == name then return entry end
  end
  table.insert(question.channels, {name = name})
  return question.channels[#question.channels]
end

-- pose: a channel is about to send the question of the task `asker`. `put` has the channel, the question's summary and
-- the clue of a new link. Replies: {the question's id, its code, whether it is a handed task} | false (it is over) | a refusal.
function ops.pose(id, run, asker_id, put, body)
  if not hosts.fenced(id, run) then return refuse('fenced') end
  local asker = load_task(asker_id)
  if not asker or asker.ended or asker.decided or not addresses.is_for_people(asker.to) then return false end
  local question = questions.load(questions.visit_id(asker)) or questions.open(asker, put, body)
  if question.closed then return false end
  local entry = on_channel(question, put.channel)
  if not entry.sent then entry.followed = nil end
  if put.link then questions.add_clue(question, put.link, put.channel) end
  questions.save(question)
  return {question.id, question.code, question.first ~= nil}
end

-- posed: it was sent, and a reply in any of these threads is to it. Replies: 0.
function ops.posed(asker_id, channel, threads)
  local asker = load_task(asker_id)
  local question = asker and questions.load(questions.visit_id(asker))
  if not question then return 0 end
  local entry = on_channel(question, channel)
  entry.sent = entry.sent or now
  for _, clue in ipairs(threads) do questions.add_clue(question, clue) end
  questions.save(question)
  return 0
end

local function is_subscribed(channel)
  return addresses.spec('topic:channel:' .. channel) and true or false
end

-- survey: all that bears on something that `clues.person` (an address, if they are known) sent on `clues.channel`.
-- Replies: in the form of Survey.
function queries.survey(clues)
  local survey = {is_repeat = call('EXISTS', prefix .. 'heard:' .. clues.digest) == 1, subscribed = is_subscribed(clues.channel)}
  local addressees = {'channel:' .. clues.channel, clues.person}
  for _, kind in ipairs({'codes', 'quoted_codes'}) do
    survey[kind] = {}
    for _, code in ipairs(clues[kind] or {}) do
      for _, address in ipairs(addressees) do
        survey[kind][#survey[kind] + 1] = questions.by(questions.code_clue(address, code)) or nil
      end
    end
  end
  local pointed = clues.thread and questions.by(clues.thread) or questions.load(clues.question)
  if pointed and (pointed.to == addressees[1] or pointed.to == addressees[2]) then survey.pointed = pointed end
  if clues.person then survey.recent, survey.has_more = questions.recent(clues.person) end
  return survey
end

-- question_by_link: Replies: {the question, the channel that carried the link} | false.
function queries.question_by_link(clue)
  local question, channel = questions.by(clue)
  return question and {question, channel}
end

-- question_by_code: Replies: the question | false.
function queries.question_by_code(address, code)
  return (questions.by(questions.code_clue(address, code)))
end

-- question_body: what an open question says. Replies: that | false.
function queries.question_body(id)
  return call('GET', prefix .. 'question-body:' .. id)
end

-- question_of_task: Replies: the question that it has open | false.
function queries.question_of_task(id)
  local task = load_task(id)
  return task and questions.load(task.question)
end

-- fill_asking: of a chunk of all keys, list the open questions that an earlier version stored.
-- Replies: whether there is more to do.
function queries.fill_asking()
  local key, bodies = prefix .. 'asking-filled', prefix .. 'question-body:'
  local cursor = call('GET', key)
  if cursor == '0' then return false end
  local page = redis_call('SCAN', cursor or '0', 'MATCH', bodies .. '*', 'COUNT', 4 * CHUNK)
  for _, body in ipairs(page[2]) do
    local question = questions.load(string.sub(body, #bodies + 1))
    local place = question and call('ZSCORE', prefix .. 'asked:' .. question.to, question.id)
    if place then questions.enlist(question, place) end
  end
  call('SET', key, page[1])
  return page[1] ~= '0'
end

-- count_questions: Replies: {how many are open, how many of those are about handed tasks}.
function queries.count_questions()
  return {call('ZCARD', prefix .. 'asking'), call('ZCARD', prefix .. 'handed')}
end

-- open_questions: those of an address, or with none everyone's.
function queries.open_questions(address, first, count)
  return address and questions.list_open(address, first, count) or questions.list('asking', first, count)
end

function queries.handed_questions(first, count)
  return questions.list('handed', first, count)
end

local function is_new(digest)
  return not digest or call('SET', prefix .. 'heard:' .. digest, '', 'NX', 'PX', REPEATS_END)
end

-- answer: close a question with `body`. `note` goes to its task's events. `way` is {channel, by an operator}.
-- Replies: {"accepted", the task's trace or "", its conversation} | {how it was closed before}.
function ops.answer(id, digest, note, way, body)
  local channel, by_operator = unpack(way)
  local question = questions.load(id)
  if not question or question.closed then return {question and question.closed or 'withdrawn'} end
  -- Someone who was removed has no say, although their link still leads here.
  if not addresses.spec(question.to) then return {'withdrawn'} end
  local task = load_task(question.task)
  if not signals.send(task, 'answer:' .. id, body) then
    questions.close(task, 'expired')
    return {'expired'}
  end
  is_new(digest)
  questions.close(task, 'answered')
  local _, ledger = deliveries.find(id)
  local carrier = ledger and (ledger.trails and ledger.trails[channel] and channel or ledger.sent and ledger.sent.channel)
  -- An operator's answer says nothing of how the person responds.
  if not by_operator then
    people.note_activity(task.to)
    if carrier then trails.receipt(carrier, {delivery = id, status = 'replied'}) end
  end
  events.append(task, {kind = 'progress', text = note})
  return {'accepted', not task.linked and task.trace or '', task.conversation or task.root or task.id}
end

-- pass_on: give a person's message to a channel's subscribers, however full Redis is. Replies: 0 | a refusal.
function ops.pass_on(digest, person_id, envelope, body)
  envelope.body = body or envelope.body
  local refusal = addresses.check(envelope.to, envelope.key)
  if refusal or not is_new(digest) then return refusal or 0 end
  people.note_activity('person:' .. person_id)
  -- From here on a bare "yes" may be meant for the agent.
  for _, question in ipairs((questions.recent('person:' .. person_id))) do
    if not question.talked then
      question.talked = true
      questions.save(question)
    end
  end
  local task = tasks.create(envelope)
  task.sender = envelope.sender
  tasks.start(task, envelope)
  return 0
end

-- heard: a message is dealt with, and `envelope`, if there is one, is a note in reply. Notes are few, so that an
-- automatic responder cannot keep an exchange going. Replies: 0.
function ops.heard(digest, envelope, body)
  if not is_new(digest) or not envelope or addresses.check(envelope.to) then return 0 end
  local count = prefix .. 'notes:' .. envelope.to
  call('SET', count, 0, 'NX', 'PX', 3600000)
  if call('INCR', count) <= NOTES_AN_HOUR then
    envelope.body = body or envelope.body
    local note = tasks.create(envelope)
    note.is_note = true
    tasks.start(note, envelope)
  end
  return 0
end
