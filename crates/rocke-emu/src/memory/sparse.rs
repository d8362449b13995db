//! A huge shared array that takes space only where it is touched.

use std::sync::OnceLock;

/// The elements in a page, and the pages in a directory.
const PAGE: usize = 1024;
const DIRECTORY: usize = 1024;

type Directory<T> = Box<[OnceLock<Box<[T; PAGE]>>]>;

pub(crate) struct Sparse<T> {
    directories: Box<[OnceLock<Directory<T>>]>,
    pages: usize,
}

fn empty<T>(len: usize) -> Box<[OnceLock<T>]> {
    (0..len).map(|_| OnceLock::new()).collect()
}

impl<T> Sparse<T> {
    pub fn new(len: usize) -> Self {
        let pages = len.div_ceil(PAGE);
        Self {
            directories: empty(pages.div_ceil(DIRECTORY)),
            pages,
        }
    }

    #[inline]
    pub fn cursor(&self) -> Cursor<'_, T> {
        Cursor {
            array: self,
            number: usize::MAX,
            page: None,
        }
    }

    #[inline]
    fn page(&self, number: usize) -> Option<&[T; PAGE]> {
        Some(self.directories[number / DIRECTORY].get()?[number % DIRECTORY].get()?)
    }

    #[cold]
    fn add_page(&self, number: usize, mut fill: impl FnMut(usize) -> T) -> &[T; PAGE] {
        let directory =
            self.directories[number / DIRECTORY].get_or_init(|| empty(self.pages.min(DIRECTORY)));
        directory[number % DIRECTORY]
            .get_or_init(|| Box::new(std::array::from_fn(|at| fill(number * PAGE + at))))
    }
}

/// Indexes a [`Sparse`], and remembers the last page.
pub(crate) struct Cursor<'a, T> {
    array: &'a Sparse<T>,
    number: usize,
    page: Option<&'a [T; PAGE]>,
}

impl<'a, T> Cursor<'a, T> {
    /// The element at `index`, if its page was ever touched.
    #[inline(always)]
    pub fn get(&mut self, index: usize) -> Option<&'a T> {
        if self.number != index / PAGE {
            (self.number, self.page) = (index / PAGE, self.array.page(index / PAGE));
        }
        self.page.map(|page| &page[index % PAGE])
    }

    #[inline(always)]
    pub fn touch(&mut self, index: usize) -> &'a T
    where
        T: Default,
    {
        self.touch_with(index, |_| T::default())
    }

    /// The element at `index`. If its page is new, `fill` gives each element there from its index.
    #[inline(always)]
    pub fn touch_with(&mut self, index: usize, fill: impl FnMut(usize) -> T) -> &'a T {
        match self.get(index) {
            Some(element) => element,
            None => &self.page.insert(self.array.add_page(index / PAGE, fill))[index % PAGE],
        }
    }
}
