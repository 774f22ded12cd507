"""The commands that read and change a store. They only present `app.admin`."""
