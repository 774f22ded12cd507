require "sidekiq"
require "sidekiq/api"

Redis.silence_deprecations = true if defined?(Redis) # Sidekiq 7 has another client

class RubyEcho
  include Sidekiq::Worker

  def perform(*args)
    File.write("ledger", JSON.generate({event: "ruby", args: args, jid: jid}) + "\n", mode: "a")
  end
end
