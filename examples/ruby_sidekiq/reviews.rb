require "sidekiq"

class SubmitReview
  include Sidekiq::Worker

  def perform(text)
    Sidekiq::Client.push("class" => "ScoreReview", "queue" => "scoring", "args" => [text])
  end
end

class SaveScore
  include Sidekiq::Worker

  def perform(text, score)
    logger.info("#{text.inspect} scores #{score}")
  end
end

SubmitReview.perform_async(ARGV.fetch(0)) if __FILE__ == $PROGRAM_NAME
