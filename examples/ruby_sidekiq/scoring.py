from fairkiq import App

app = App()
save_score = app.remote("SaveScore", queue="default")

PRAISE = {"good", "great", "love"}


@app.job(name="ScoreReview", queue="scoring")
def score_review(text: str) -> None:
    save_score.enqueue(text, sum(word in PRAISE for word in text.lower().split()))
