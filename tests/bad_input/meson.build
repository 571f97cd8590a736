test_sources += files('archive_target.cpp', 'archive_test.cpp')
