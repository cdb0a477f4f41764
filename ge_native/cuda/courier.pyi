from ge_native.loader.executor import Courier

class CardCourier(Courier):
    def __init__(self, model: int, card: int, output_count: int) -> None: ...
