unsafe extern "C" {
    safe fn compute() -> i32;
}

fn main() {
    println!("{}", compute());
}
