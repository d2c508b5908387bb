"""Makes a training run small. The worker processes that render its examples import this module."""

from burnish.training.data import store

init_worker = store._init_worker


def init_small_worker(device):
    init_worker(device)
    store.IMAGES_PER_FILE = 2
    store.ARTIST_IMAGES_PER_FILE = 1
