CENTRE = 0.3


def bowl(x):
    return (x - CENTRE).square().sum(-1)
