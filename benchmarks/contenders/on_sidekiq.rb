require "sidekiq"
require "hiredis"
require "redis/connection/hiredis"

JOBS = Integer(ENV.fetch("BENCH_JOBS"))
WARM_UP = JOBS / 10
WAIT = Float(ENV.fetch("BENCH_WAIT", 0))

Redis.silence_deprecations = true
Sidekiq.redis = {url: ENV.fetch("BENCH_URL"), driver: :hiredis, size: 110}
Sidekiq.logger.level = Logger::ERROR

def clock = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def report(rate) = File.write(ENV.fetch("BENCH_RESULT"), "#{rate}\n")

class Noop
  include Sidekiq::Worker
  @@done = 0

  def perform(number, text, flag)
    sleep WAIT if WAIT > 0
    @@done += 1
    @@started = clock if @@done == WARM_UP
    report((JOBS - WARM_UP) / (clock - @@started)) if @@done == JOBS
  end
end

def enqueue(numbers)
  calls = numbers.map { |number| [number, "a short string", true] }
  ARGV[0] == "bulk" ? Noop.perform_bulk(calls) : calls.each { |args| Noop.perform_async(*args) }
end

if __FILE__ == $0
  enqueue(0...WARM_UP)
  started = clock
  enqueue(WARM_UP...JOBS)
  report((JOBS - WARM_UP) / (clock - started))
end
