test_sources += files('archive_target.cpp', 'archive_test.cpp')
if get_option('examples')
  test_sources += files('tokenizer_target.cpp', 'tokenizer_test.cpp')
endif
