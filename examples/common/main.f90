program main
  use iso_c_binding, only: c_int
  interface
    integer(c_int) function compute() bind(c)
      import :: c_int
    end function
  end interface
  print '(i0)', compute()
end program
