"""One set of measurements, and the services that it goes to. Each loads only when it is on."""
