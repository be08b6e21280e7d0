-- Counts right and wrong replies in wrk's one thread, and prints them for the harness.
right, wrong = 0, 0
local worker

function print_tally(right, wrong, seconds)
  print(string.format('tally {"right":%d,"wrong":%d,"seconds":%f}', right, wrong, seconds))
end

function count(is_right)
  if is_right then right = right + 1 else wrong = wrong + 1 end
end

function setup(thread) worker = thread end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  print_tally(worker:get("right"), worker:get("wrong") + failed, summary.duration / 1e6)
end
