project('example', 'c', 'cpp')

common = meson.current_source_dir() / '..' / 'common'
cc = meson.get_compiler('c')
vendor = [
  cc.find_library('vendor', dirs: common),
  cc.find_library('cudart_static', dirs: common),
  cc.find_library('dl'),
  cc.find_library('rt'),
  dependency('threads'),
]

executable('app', common / 'main.cpp', dependencies: vendor)
