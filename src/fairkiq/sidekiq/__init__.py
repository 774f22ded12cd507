"""All that is there for Ruby: ActiveJob, Sidekiq's queues and sets, and its process list."""
