"""All that is there for Ruby: ActiveJob, Sidekiq's lists and sets, and its process list."""
