test_sources += files('agreement.cpp', 'operations.cpp', 'recording.cpp', 'replay_test.cpp', 'training.cpp')
