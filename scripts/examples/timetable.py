"""Put sixty exams in fourteen periods, so that nobody sits two at once and few two in a row."""

import torch
from matplotlib.figure import Figure

import torchopt as to
from torchopt.variables import Labels

EXAMS, PERIODS, STUDENTS = 60, 14, 400
source = torch.Generator().manual_seed(0)
subjects = torch.randint(EXAMS, (STUDENTS, 1), generator=source)
taken = (subjects + torch.randint(12, (STUDENTS, 4), generator=source)) % EXAMS
sits = torch.zeros(STUDENTS, EXAMS).scatter(1, taken, 1)
shared = (sits.T @ sits).triu(1).long()
a, b = shared.nonzero().T

problem = to.Energy(
    lambda periods: (shared[a, b] * ((periods[:, a] - periods[:, b]).abs() == 1)).sum(1),
    Labels(EXAMS, PERIODS),
    constraints={"clash": lambda periods: periods[:, a] == periods[:, b]},
)
result = to.anneal(problem, steps=2_000_000, chains=2, seed=0)
print(result)

figure = Figure(figsize=(9, 4), layout="constrained")
title = f"Exams by period; students sit two in a row {result.value} times"
axes = figure.add_subplot(xlabel="Period", ylabel="Students", title=title, xticks=range(PERIODS))
seated = [0] * PERIODS
for exam, period in enumerate(result.solution.tolist()):
    size = int(sits[:, exam].sum())
    bar = axes.bar(period, size, bottom=seated[period], color="#9ecae1", edgecolor="white")
    axes.bar_label(bar, [exam], label_type="center", fontsize=8)
    seated[period] += size
figure.savefig("timetable.png", dpi=130)
