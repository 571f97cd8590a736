tokenizer_sources = files(
  '../json.cpp',
  '../setting.cpp',
  'added_tokens.cpp',
  'folder.cpp',
  'nfc.cpp',
  'pipeline.cpp',
  'pre_tokenizer.cpp',
  'regex.cpp',
  'spelling.cpp',
  'tokenizer.cpp',
  'vocabulary.cpp',
  'vocabulary_files.cpp',
)
tokenizer_deps = [
  json_headers,
  dependency('libpcre2-8'),
  dependency('libutf8proc'),
]
