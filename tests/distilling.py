"""`tokenizer distill` through its stages, with no flow."""

from tokengraft.corpus.stages import list_files
from tokengraft.distill import stages
from tokengraft.model.stages import choose_text, initialize, measure_model
from tokengraft.storage.store import Store


def distil_stages(settings):
    store, destination = Store(settings.store), stages.open_folder(settings)
    checkpoint, tokenizer = stages.inspect_teacher(settings, destination), stages.store_tokenizer(store, destination)
    translations = [settings.translations] if settings.translations else []
    sources = settings.training_data, settings.test_text, translations, settings.keep_text, settings.chats
    corpus, test, english, keep, chats = (list_files(store, one, settings.reading) if one else None for one in sources)
    text = choose_text(store, corpus, test, english, keep, train=True, thorough=True, chats=chats)
    start = initialize(store, checkpoint, tokenizer)
    weights = stages.distill(store, checkpoint, tokenizer, start, text, settings.training())
    quality = measure_model(store, checkpoint, tokenizer, weights, text) if settings.measure_model else None
    return stages.publish_model(store, settings, destination, weights, quality)
