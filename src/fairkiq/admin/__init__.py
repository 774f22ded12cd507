"""`app.admin`: what an operator can read and change while the fleet runs."""
