def optimism(step, beta):
    return step.mean + beta * step.sd
