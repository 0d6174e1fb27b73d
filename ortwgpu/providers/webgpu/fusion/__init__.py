class Fuser:
    def __init__(self, target):
        pass
