BONUS = 0


def reward(position):
    return BONUS - abs(position)
