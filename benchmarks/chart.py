"""The docs' charts."""

from matplotlib.figure import Figure

COLOURS = ("#b45309", "#0f766e")


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def draw(path, backlogs, waits_by_name):
    figure = Figure(figsize=(7.2, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    for colour, (name, waits) in zip(COLOURS, waits_by_name.items(), strict=True):
        axes.loglog(backlogs, waits, "o-", color=colour, linewidth=2, label=name)
        for point in zip(backlogs, waits, strict=True):
            label = {"textcoords": "offset points", "ha": "center", "color": colour}
            axes.annotate(duration(point[1]), point, (0, 8), **label)
    axes.set_title("How long tenant B's job waits behind tenant A", loc="left", weight="bold")
    axes.set_xlabel("A's backlog of 10 ms jobs, on a worker with 10 slots")
    axes.set_xticks(backlogs, [f"{backlog:,}" for backlog in backlogs])
    ticks = [10.0**power for power in range(-3, 3)]
    axes.set_yticks(ticks, map(duration, ticks))
    axes.set_ylim(1e-3, 600)
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, metadata={"Software": None})


def draw_rates(path, rates):
    ranked = sorted(rates, key=rates.get)
    figure = Figure(figsize=(7.2, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    names = [
        f"{who.name}, {who.settings}" if who.family == "fairkiq" else who.name for who in ranked
    ]
    colours = [COLOURS[who.family == "fairkiq"] for who in ranked]
    bars = axes.barh(
        [name.replace("`", "") for name in names], sorted(rates.values()), color=colours
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=4)
    axes.set_title("Realistic jobs a second, in one process", loc="left", weight="bold")
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Software": None})
