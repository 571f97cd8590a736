test_sources += files('attention_test.cpp', 'dense_test.cpp', 'repeated.cpp', 'sparse_test.cpp')
